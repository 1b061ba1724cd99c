"""Build HTML as a tree, so that all text is escaped when it is written."""

from xml.etree.ElementTree import Element


def tag(name: str, /, *children: Element | str | None, **attributes: str | float) -> Element:
    """An element. `tag("td.number.faint")` has two classes, and `_` in an attribute's name is `-`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), value if isinstance(value, str) else f"{value:.4g}")
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element
