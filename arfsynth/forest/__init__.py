"""The one tree engine, on bin codes: ARF's discriminators and FORDE's link trees both grow here."""
