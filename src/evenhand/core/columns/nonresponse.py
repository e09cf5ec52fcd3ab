"""Detect the values of a sensitive column that record a missing answer instead of a group."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from evenhand.core.utils.names import split_name
from evenhand.core.utils.text import MISSING_VALUE_MARKERS, make_category_key

# "None" (a religion, a disability) and "NA" (a region) are real groups in some tables.
NON_RESPONSE_MARKERS = MISSING_VALUE_MARKERS - {"none", "nil", "na"}

# Words that name the question or the respondent, and so identify no group.
_NEUTRAL_WORD = (
    r"(?:\d+|i|id|im|am|would|the|my|this|is|was|has|and|or|either|other|some|none|na|dk|invalid"
    r"|applicant|patient|client|customer|employee|respondent|person|student|user|self"
    r"|information|info|data|value|answer|response|question|code|category|group|\w+ status|status"
    r"|sex|gender|identity|race|racial|ethnicity|ethnic|origin|age|religion|belief|sexual"
    r"|orientation|nationality|country|region|language)"
)
_DISCLOSE = (
    "(?:self )?(?:answer|respond|reply|say|tell|state|disclose|provide|specify|report|identify"
    "|declare|share|indicate|give|furnish|select|comment|describe)"
)
_UNRECORDED = "available|provided|reported|disclosed|collected|recorded|answered|asked|captured"
_UNSPECIFIED = (
    "applicable|known|specified|stated|given|indicated|identified|declared|determined|selected"
    "|entered|obtained|supplied|ascertained|coded|defined|assigned|set|chosen"
)
# Patterns for case-folded words without apostrophes. Accents are optional, as exports drop them.
_NON_RESPONSES_BY_LANGUAGE = {
    "de": "(?:keine|ohne) angaben?|keine antwort|unbekannt|nicht (?:bekannt|angegeben)"
    "|(?:ich )?weiss (?:ich )?nicht|(?:angabe |antwort )?verweigert"
    "|(?:ich )?m(?:ö|oe?)chte (?:ich )?(?:nicht (?:sagen|angeben|antworten)|keine angaben? machen)",
    "es": "desconocid[oa]|se desconoce|no (?:sabe(?: no contesta)?|contesta|responde|consta)"
    "|no (?:especificad|declarad|informad)[oa]|sin (?:datos?|especificar|respuesta|informaci[óo]n)"
    "|prefier[oe] no (?:decir(?:lo)?|contestar|responder)",
    "fr": "inconnue?|non (?:renseign|pr[ée]cis|communiqu|d[ée]clar|sp[ée]cifi)[ée]e?"
    "|(?:sans|non|pas de) r[ée]ponse|(?:je )?ne sai[st] pas|ne se prononce pas"
    "|refus(?:e? de r[ée]pondre)?"
    "|(?:je )?(?:pr[ée]f[èe]re ne|ne souhaite) pas (?:r[ée]pondre|(?:le )?(?:dire|pr[ée]ciser))",
    "it": "sconosciut[oa]|ignot[oa]|non (?:not|specificat|dichiarat|indicat|rilevat)[oa]"
    "|non (?:so|sa|risponde|disponibile)|nessuna risposta"
    "|preferisc[oe] non (?:rispondere|dirlo|specificar(?:e|lo))",
    "nl": "onbekend|niet (?:bekend|opgegeven|ingevuld)|geen (?:antwoord|opgave)|weet (?:ik )?niet"
    "|(?:dat )?(?:wil (?:ik )?(?:liever )?niet zeggen|zeg ik liever niet)|liever niet zeggen",
    "pl": "brak danych",
    "pt": "desconhecid[oa]|ignorad[oa]|n[ãa]o (?:informad|declarad|especificad)[oa]"
    "|n[ãa]o (?:sei|sabe|respondeu?)|sem (?:resposta|(?:informa|declara)[çc][ãa]o)"
    "|pref(?:iro|ere) n[ãa]o (?:dizer|responder|informar|declarar)",
}
_ABSENT = (
    rf"(?:not (?:yet |self )?|un|non ?)(?:{_UNRECORDED}|{_UNSPECIFIED}|sure|obtainable)"
    r"|none (?:given|provided|specified|stated|selected|entered)|not documented"
    rf"|(?:(?!not? )\w+ ){{1,3}}not (?:{_UNRECORDED})"
    r"|(?:no|non) ?(?:answer|response|reply|data|information|info|entry|disclosure)"
    rf"(?: (?:{_UNRECORDED}|{_UNSPECIFIED}))?"
    r"|(?:do not|dont|does not|doesnt|did not|didnt) know|(?:disability|veteran) unknown"
    r"|declined?|refused?|refusal|missing|withheld|redacted|suppressed|skipped|(?:left )?blank"
    r"|(?:not|none) on (?:file|record)|opt(?:ed|s)? ?out|no selection|nothing selected"
    r"|(?:please )?(?:select|choose)(?: one| an?| your)?(?: option)?"
    r"|unk|xna|pnts|free form text only|no co ?applicant|not in universe"
    rf"|{'|'.join(_NON_RESPONSES_BY_LANGUAGE.values())}"
)
_REFUSAL = (
    r"(?:declin(?:e[ds]?|ing)|refus(?:e[ds]?|ing)|unwilling) to"
    r"|(?:prefer(?:s|red)?|cho?oses?|elect(?:s|ed)?|opt(?:s|ed)?|wish|rather)"
    r" (?:not(?: to)?|to not)"
    r"|(?:do not|dont|does not|doesnt|did not|didnt)(?: (?:wish|want|care|choose) to)?"
    r"|unable to|cannot|cant|could not|will not|wont"
)
# "Missing limb" and "Not identified as disabled" are groups, so only a qualifier may follow.
_QUALIFIER = rf"(?: {_NEUTRAL_WORD})*(?: (?:by|in|on|at|if|whether|for|from|due|because)\b.*)?"
_NON_RESPONSE = re.compile(
    rf"(?:{_NEUTRAL_WORD} )*(?:(?:{_ABSENT}){_QUALIFIER}"
    rf"|(?:{_REFUSAL}) (?:{_DISCLOSE}|(?:be )?(?:obtain|determine|collect)(?:e?d)?)"
    r"\b(?! as\b| with\b).*)"
)
_NEUTRAL_CLAUSE = re.compile(rf"(?:{_NEUTRAL_WORD}(?: |$))*")
_CLAUSE_SEPARATOR = re.compile(r"[/,;:()|]| [-–\u2014] | or ", re.IGNORECASE)
_MAX_WORDS = 20

# Pairs of values that identify a column as a sex, a race or a yes/no answer.
_ANSWER_PAIRS = (
    ("m|male|man|men", "f|female|woman|women"),
    ("y|yes|1", "n|no|0"),
    (r"(white|caucasian)\b.*", r"(black|african[ -]american|asian|hispanic)\b.*"),
    (r"(hispanic|latino)\b.*", r"no[nt][ -](hispanic|latino)\b.*"),
)
# Any other letter shows that U is one of a set of codes.
_ANSWER_LETTERS = frozenset("mfxonytu")

# 77, 88 and 96 to 99; three or more equal digits; 996 to 998 and so on; and negative forms.
_SENTINEL = re.compile(r"77|88|9+[6-9]|([1-9])\1{2,}|-[1-9]|-([1-9])\2+|-9+[6-9]")
# A positive sentinel is this many times the largest other value, or else an isolated spike.
_SENTINEL_RATIO = 3
_MIN_SPIKE_ROWS = 5


def is_non_response(value: str) -> bool:
    """Return whether the first informative clause of `value` says that there is no answer.

    "Other/Unknown" is a non-response, and "Asian, not specified" is not.
    """
    if make_category_key(value) in NON_RESPONSE_MARKERS or value.casefold() in NON_RESPONSE_MARKERS:
        return True
    text = re.sub(r"\bn/a\b", "not applicable", re.sub("['\u2019]", "", value), flags=re.I)
    for clause in _CLAUSE_SEPARATOR.split(text):
        words = " ".join(split_name(clause)[:_MAX_WORDS])
        if not _NEUTRAL_CLAUSE.fullmatch(words):
            return bool(_NON_RESPONSE.fullmatch(words))
    return False


def find_abbreviated_non_responses(values: Collection[str]) -> set[str]:
    """Return `U` and `NA` if the other `values` are sexes, races or yes/no answers.

    Elsewhere they can be groups, such as North America among regions.
    """
    abbreviations = {value for value in values if make_category_key(value) in ("u", "na")}
    keys = set(map(make_category_key, values)) if abbreviations else set()
    if any(len(key) == 1 and key not in _ANSWER_LETTERS for key in keys - {"0", "1"}):
        return set()
    has_answer_pair = any(
        all(any(re.fullmatch(pattern, key) for key in keys) for pattern in pair)
        for pair in _ANSWER_PAIRS
    )
    return abbreviations if has_answer_pair else set()


def find_sentinel_codes(numbers: Iterable[float], word_count: int) -> set[float]:
    """Return the sentinels among a coded column's distinct `numbers`.

    `word_count` is the number of its groups that are named by text, such as `25-34`.
    """
    distinct = set(numbers)
    candidates = set(filter(_has_sentinel_form, distinct))
    if 9 in distinct and distinct - candidates <= {0, 1, 2, 7, 8, 9}:
        candidates |= distinct & {7, 8, 9}  # The one-digit form, beside a binary coding.
    candidates -= find_symmetric_codes(distinct)
    codes = distinct - candidates
    # With fewer than two other groups, nothing shows that a candidate is not a code itself.
    if len(codes) + word_count < 2:
        return set()
    low, high = min(codes, default=0), max(codes, default=0)
    return {code for code in candidates if code > 2 * high or code < _SENTINEL_RATIO * min(low, 0)}


def find_symmetric_codes(numbers: set[float]) -> set[float]:
    """Return the negative half of a coding that runs from -n to n, such as -1 and 1."""
    positives = {number for number in numbers if number > 0 and not _has_sentinel_form(number)}
    negatives = {-number for number in positives}
    return negatives if negatives <= numbers else set()


def find_sentinel_measurements(values: np.ndarray) -> set[float]:
    """Return the sentinels in a numeric column, such as 8888 or -1 among ages. NaN is ignored."""
    distinct, row_counts = np.unique(values[~np.isnan(values)], return_counts=True)
    # A sentinel lies beyond every measurement, so only each end's run of candidates is examined.
    start, stop = 0, len(distinct)
    while stop and distinct[stop - 1] > 0 and _has_sentinel_form(distinct[stop - 1]):
        stop -= 1
    while start < stop and distinct[start] < 0 and _has_sentinel_form(distinct[start]):
        start += 1
    if stop - start < 2:
        return set()
    while stop < len(distinct) and not _is_isolated(distinct, row_counts, start, stop):
        stop += 1
    low = distinct[start]
    is_signed = low < 0 or {-2, -1, 0} <= set(distinct[: start + 1]) or distinct[stop - 1] == 1
    # In a signed measurement, -5 is a value; in any other, no negative number is.
    limit = min(_SENTINEL_RATIO * low, -10) if is_signed else 0
    return {*(value for value in distinct[:start] if value < limit), *distinct[stop:]}


def _has_sentinel_form(number: float) -> bool:
    return float(number).is_integer() and bool(_SENTINEL.fullmatch(str(int(number))))


def _is_isolated(distinct: np.ndarray, row_counts: np.ndarray, start: int, index: int) -> bool:
    """Return whether `distinct[index]` is too far above `distinct[start:index]` to belong."""
    value, neighbours = distinct[index], slice(max(start, index - 6), index)
    if value > _SENTINEL_RATIO * abs(distinct[index - 1]):
        return True
    # Many rows at a run of nines, after a gap: 99 among ages that end at 70.
    gap, spacing = value - distinct[index - 1], np.median(np.diff(distinct[neighbours]))
    is_spike = gap > 0.15 * value or row_counts[index] > 3 * row_counts[neighbours].max()
    has_leading_nine = str(int(value)).startswith("9")
    is_frequent = row_counts[index] >= _MIN_SPIKE_ROWS
    return bool(has_leading_nine and is_frequent and gap > 5 * spacing and is_spike)
