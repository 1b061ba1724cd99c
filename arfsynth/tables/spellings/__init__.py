"""How typed values are spelled as text. One file per type recognises, parses and spells it."""
