"""The names and value formats by which a column is known to identify people.

A name pattern is matched against the lower-case words of a column's name, joined by spaces.
"""

import re

_PERSON = (
    "account|acct|applicant|borrower|candidate|claimant|client|cust|customer|driver|emp|employee"
    "|individual|insured|member|participant|patient|person|policy ?holder|respondent|staff|student"
    "|subject|user|worker"
)
_RECORD = "app|application|case|claim|contract|household|loan|policy"
_NUMBER = "id|identifier|no|nr|num|number|ref|reference|key|uuid|guid|hash"

# The identifier of the row's own subject.
SUBJECT_KEY_NAME = re.compile(
    rf"^({_PERSON}) ?({_NUMBER})$|^id ({_PERSON})$|^user ?name$"
    rf"|^(({_PERSON}) )?(e ?mail( address)?|ssn|social security( number)?|iban"
    rf"|(passport|national|tax) ({_NUMBER}))$"
)
# The identifier of some person, who may be the subject's manager or caseworker.
PERSON_KEY_NAME = re.compile(rf"{SUBJECT_KEY_NAME.pattern}| ({_PERSON}) ?({_NUMBER})$|\bssn\b")
RECORD_KEY_NAME = re.compile(rf"^(({_RECORD}) ?({_NUMBER})|id|uuid|guid|identifier)$")
CONTACT_NAME = re.compile(
    rf"^(({_PERSON}|first|last|full|given|family|middle) ?)?name$|^surname$"
    r"|^((home|street|postal|mailing|ip) )?address( line)?( \d)?$"
    rf"|^((home|work|mobile|cell|contact) )?((tele)?phone|mobile)( ({_NUMBER}))?$"
)
# Many people share a first name, and nearly always a group with it.
PARTIAL_NAME = re.compile(r"^(first|given|middle|last|family|sur|fore) ?name$")
# Any reference number, which identifies people only if the table's structure says so.
REFERENCE_NAME = re.compile(rf"(^| )({_NUMBER})$|(nummer|numero|nr)$|^({_PERSON})$")
# A category that can be segregated by group without identifying a person.
CATEGORY_NAME = re.compile(
    r"\b(job|occupation|role|title|position|grade|dept|department|team|unit|branch|store|site|office"
    r"|zip|post ?code|postal|tract|district|county|city|state|region|country|school"
    r"|course|product)\b"
)

IDENTIFIER_VALUE = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+"  # email address
    r"|[\d*x]{3}-[\d*x]{2}-\d{4}"  # social security number, masked or not
    r"|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12,}"  # UUID or hash
    r"|[a-z]{2}\d\d( ?[0-9a-z]){11,30}"  # IBAN
    r"|(\+\d{1,3}[ .-]?)?\(?\d{3}\)?[ -]\d{3}[ -]\d{4}|\+\d{1,3}( \d{2,7}){2,5}",  # telephone
    re.IGNORECASE,
)
