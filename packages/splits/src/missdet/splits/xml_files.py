"""Parsing a user's XML, without expanding its entities."""

from contextlib import suppress
from io import BytesIO

from lxml import etree

from missdet.splits.errors import InputError
from missdet.splits.text import read_bytes

_LARGEST_XML = 256 << 20
_PARSER = etree.XMLParser(
    resolve_entities=False, remove_blank_text=True, remove_comments=True, collect_ids=False
)


def read_xml(file: str) -> etree._Element:
    try:
        return etree.fromstring(read_bytes(file, _LARGEST_XML), _PARSER)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file} is not valid XML: {error.msg}. Repair or remove it.") from None


def root_tag(file: str) -> str:
    """From the file's start alone, unless that is not valid."""
    content = BytesIO(read_bytes(file, _LARGEST_XML))
    with suppress(etree.XMLSyntaxError):
        for _, root in etree.iterparse(content, ("start",), resolve_entities=False):
            return str(root.tag)
    return read_xml(file).tag
