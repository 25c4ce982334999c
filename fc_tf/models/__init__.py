"""Backbones, heads, critics and supervised losses."""
