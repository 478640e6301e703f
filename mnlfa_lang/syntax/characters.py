"""Text from word processors and PDFs: characters that show nothing, or that only look like the language's."""

import re
import unicodedata

INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
LINE_BREAK = re.compile("\r\n|[\r\v\f\x85\u2028\u2029]")
TILDES = str.maketrans(dict.fromkeys("\u02dc\u223c\u2053\uff5e", "~"))
LOOKALIKES = TILDES | str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2013", "-")
    | {"\u2217": "*", "\u02c6": "^", "\u2223": "|", "\u2026": ".."}
    | {ligature: unicodedata.normalize("NFKC", ligature) for ligature in "\ufb00\ufb01\ufb02\ufb03\ufb04"}
)
CURLY = (
    '[\u201c\u201d\u201e](?P<double>[^"\u201c\u201d\n]*)["\u201c\u201d]'
    '|"(?P<half>[^"\u201c\u201d\n]*)\u201d(?![^\n"]*")'
    '|(?<!\\w)\u2018(?P<single>(?:[^"\u2018\u2019\n]|\u2019(?=\\w))*)\u2019'
)
QUOTED = r""""[^"\n]*"|`[^`\n]*`|(?<!\w)'[^'\n]*'"""
# What is quoted, bracketed or commented out stays as it is, and so do a directive's words: they can be levels.
PART = re.compile(
    rf"""{CURLY}|(?P<kept>{QUOTED}|[#!].*)|(?P<level>\[[^\[\]\n]*\])"""
    rf"""|(?P<directive>@(?:{re.sub(r"[?]P<[a-z]+>", "?:", CURLY)}|{QUOTED}|[^\n#!;])*)|[^\x00-\x7f]"""
)
DIRECTIVE_PART = re.compile(rf"{CURLY}|(?P<kept>{QUOTED})|(?<=[\s,=])[\u2212\u2013](?=[\d.]+(?![^\s,]))")


def visible(text: str) -> str:
    """Text that looks the same, spelled the same."""
    return text if text.isascii() else unicodedata.normalize("NFC", INVISIBLE.sub("", text))


def tidy(text: str) -> str:
    """One spelling for a name or a level."""
    return " ".join(visible(text).split())


def retyped(text: str) -> str:
    """A model as it would have been typed."""
    text = LINE_BREAK.sub("\n", visible(text))
    return text if text.isascii() else PART.sub(_retyped_part, text)


def _retyped_part(match: re.Match[str]) -> str:
    text = match[0]
    match match.lastgroup:
        case "double" | "half" | "single" as quotes:
            return f'"{match[quotes]}"'
        case "kept":
            return text
        case "level":
            return re.sub("^\\[[\u201c\u201d](.*)[\u201c\u201d]\\]$", r'["\1"]', text)
        case "directive":
            return DIRECTIVE_PART.sub(_retyped_part, text.translate(TILDES) if text.startswith("@partial") else text)
    return " " if text.isspace() else text.translate(LOOKALIKES)
