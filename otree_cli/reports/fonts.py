"""Find installed fonts for the characters that Matplotlib's own font lacks."""

import functools
from pathlib import Path

from matplotlib import font_manager

DEFAULT = "DejaVu Sans"


def fonts_for(text: str) -> tuple[list[font_manager.FontEntry], str]:
    """The further fonts that this text needs, and the characters that no installed font has."""
    missing = {ord(char) for char in text if not char.isspace()} - _characters(font_manager.findfont(DEFAULT))
    fonts = []
    for font in _installed() if missing else ():
        if not missing:
            break
        if found := missing & _characters(font.fname):
            fonts.append(font)
            missing -= found
    return fonts, "".join(map(chr, sorted(missing)))


@functools.cache
def _installed() -> list[font_manager.FontEntry]:
    """Each family's regular font, sans-serif first. Matplotlib's stored list may be older than a font."""
    manager = font_manager.fontManager
    for path in sorted(set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}):
        try:
            manager.addfont(path)
        except (OSError, RuntimeError, ValueError):  # A font that FreeType cannot scale is of no use.
            continue
    # The "Last Resort" font has a box for every character.
    regular = (font for font in manager.ttflist if font.style == "normal" and font.weight in (400, "normal"))
    families = {
        font.name: font for font in regular if "Last Resort" not in font.name and Path(font.fname).exists()
    }
    return sorted(
        families.values(), key=lambda font: ("Sans" not in font.name, "Mono" in font.name, font.name)
    )


@functools.cache
def _characters(path: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(path).get_charmap())
