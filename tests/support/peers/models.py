"""The packages put the models that they make for a history here."""
