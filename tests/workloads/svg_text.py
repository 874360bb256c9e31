"""Reads an SVG file with a real XML parser, and gives its tags and its titles."""

import sys
from xml.etree import ElementTree

import job

elements = [(e.tag.rpartition("}")[2], e.text) for e in ElementTree.parse(sys.argv[1]).iter()]
job.result(
    tags=sorted({tag for tag, _ in elements}),
    titles=[text for tag, text in elements if tag == "title"],
)
