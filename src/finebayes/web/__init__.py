"""The live page: a loopback HTTP server, and the browser application in `static/`."""
