"""Parse XML without resolving entities, and check it against an allow-list."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from finebayes.errors import ModelError


class XmlSchema:
    """An allow-list of attributes and child elements.

    Each keyword argument is a tag, with a space-separated list of `@attribute`, `child` (at most one) and
    `child*` (any number). The content of a tag that has no entry is not checked.
    """

    def __init__(self, **content_by_tag: str) -> None:
        self._allowed_by_tag = {tag: set(content.split()) for tag, content in content_by_tag.items()}

    def find_unknown(self, element: Element) -> Iterator[str]:
        """Describe each attribute and descendant of `element` that is not allowed."""
        if (allowed := self._allowed_by_tag.get(element.tag)) is None:
            return
        for key in element.attrib:
            if f"@{key}" not in allowed and not key.startswith("{"):  # namespaced, such as xsi:schemaLocation
                yield f"the attribute {key} in <{element.tag}>"
        seen_tags = set()
        for child in element:
            if f"{child.tag}*" in allowed or (child.tag in allowed and child.tag not in seen_tags):
                yield from self.find_unknown(child)
            else:
                article = "a second" if child.tag in allowed else "the"
                yield f"{article} element <{child.tag}> in <{element.tag}>"
            seen_tags.add(child.tag)


def parse_xml(data: bytes, root_tag: str) -> Element:
    """Return the root element. Tags and attribute names are lower-cased, and tags lose their namespace."""
    try:
        root = fromstring(data)
    except DefusedXmlException:
        raise ModelError("The file declares XML entities, which are not supported. Expand them.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise ModelError(
            f"The file is not well-formed XML: {error}. Correct it there, and check that the file "
            "is saved in the encoding that its first line declares (UTF-8 if it declares none)."
        ) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {key.lower(): value for key, value in element.items()}
    if root.tag != root_tag:
        raise ModelError(
            f"The root element is <{root.tag}>, where <{root_tag}> was expected. "
            "XMLBIF files end in .xmlbif or .xml, and GeNIe files in .xdsl."
        )
    return root


def get_text(element: Element, path: str) -> str:
    """Return the stripped text of the first element at `path`, or "" if there is none."""
    return (element.findtext(path) or "").strip()


def get_texts(element: Element, path: str) -> tuple[str, ...]:
    return tuple((child.text or "").strip() for child in element.findall(path))
