"""Pydantic models and dataclasses as types and as content. Only this folder needs Pydantic."""
