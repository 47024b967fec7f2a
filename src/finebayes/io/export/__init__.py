"""Writers of the formats that support only discrete networks."""
