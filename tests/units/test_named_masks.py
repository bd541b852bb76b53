"""The masks for IBANs, email addresses and API keys, and all four named masks together."""

import base64
import html
import json
import random
import string
from functools import reduce
from itertools import permutations
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import rounds
from support.values import OTHER_NUMBERS, card, digits, iban
from turnlog import mask_api_keys, mask_emails, mask_ibans
from turnlog.items import api_keys, ibans, masking
from turnlog.items.masks import NAMED_MASKS, Mask

BASE62 = string.ascii_letters + string.digits
HEX = "0123456789abcdef"
LABELS = {"cards": "[card]", "ibans": "[iban]", "emails": "[email]", "api_keys": "[api_key]"}


def noise(chance, count, alphabet=BASE62):
    return "".join(chance.choices(alphabet, k=count))


def any_iban(chance, country=None):
    country = country or chance.choice(list(ibans.ACCOUNTS))
    signs = {"n": string.digits, "c": string.digits + string.ascii_uppercase}
    account = "".join(chance.choice(signs[kind]) for kind in ibans.ACCOUNTS[country])
    return iban(chance, country, account, 4 + len(account))


def any_email(chance):
    names = "ann", "ann.lee", "a_lee+shop", "o'brien", "JOSÉ", "rene\u0301e", "иван", "12345"
    domains = "example.com", "mail.example.co.uk", "163.com", "münchen.de", "пример.рф", "A.ORG"
    return f"{chance.choice(names)}@{chance.choice(domains)}"


# None of these is a real key. Each is put together here, so that no scanner takes it for one.
KEYS = {
    "OpenAI": lambda c: "sk-proj-" + noise(c, 156, BASE62 + "-_"),
    "older OpenAI": lambda c: "sk-" + noise(c, 48),
    "Anthropic": lambda c: "sk-ant-api03-" + noise(c, 93, BASE62 + "-_") + "AA",
    "DeepSeek": lambda c: "sk-" + noise(c, 32, HEX),
    "Google": lambda c: "AIza" + noise(c, 35, BASE62 + "-_"),
    "AWS": lambda c: "AKIA" + noise(c, 16, string.ascii_uppercase + "234567"),
    "GitHub": lambda c: "ghp_" + noise(c, 36),
    "fine-grained GitHub": lambda c: f"github_pat_{noise(c, 22)}_{noise(c, 59)}",
    "Hugging Face": lambda c: "hf_" + noise(c, 34, string.ascii_letters),
    "Stripe": lambda c: "sk_live_" + noise(c, 24),
    "Slack": lambda c: f"xoxb-{digits(c, 13)}-{digits(c, 13)}-{noise(c, 24)}",
    "SendGrid": lambda c: f"SG.{noise(c, 22)}.{noise(c, 43, BASE62 + '-_')}",
    "Telegram": lambda c: f"{digits(c, 10)}:AA{noise(c, 33)}",
    "JWT": lambda c: f"eyJ{noise(c, 33)}.eyJ{noise(c, 80)}.{noise(c, 43, BASE62 + '-_')}",
}
VALUES = {
    "cards": lambda c: card(c, "4", [4, 4, 4, 4], c.choice(["", " ", "-"])),
    "ibans": any_iban,
    "emails": any_email,
    "api_keys": lambda c: c.choice(list(KEYS.values()))(c),
}
SURROUNDINGS = [
    "{}",
    "Use {}, please.",
    "It is {} thank you",
    "Mine:{}.",
    "({})",
    "<{}>",
    "'{}'",
    "**{}**",
    "a\n{}\nb",
    "x={}&y=1",
    "请用{}谢谢",
    "\u200b{}\u200b",
]
ESCAPES = {
    "none": str,
    "JSON": lambda text: json.dumps(f"a\n{text}\n"),
    "JSON in JSON": lambda text: json.dumps(json.dumps({"a": f"\t{text}"})),
    "URL": lambda text: f"https://example.com/{quote(f'to {text} now', safe='[]')}",
    "query": lambda text: f"https://example.com/?{urlencode({'a': text, 'b': 1}, safe='[]')}",
    "query in a query": lambda text: quote(quote(f"?a={text}", safe="[]"), safe="[]"),
    "HTML": lambda text: f"<b>{html.escape(text).replace('@', '&#64;').replace(' ', '&nbsp;')}</b>",
}


@pytest.mark.parametrize("name", NAMED_MASKS)
def test_a_value_is_masked_in_any_surroundings_and_behind_escapes(name):
    chance, mask, label = random.Random(name), NAMED_MASKS[name], LABELS[name]
    for _ in range(rounds(30, 1000)):
        value = VALUES[name](chance)
        for write in [*(each.format for each in SURROUNDINGS), *ESCAPES.values()]:
            assert mask(write(value)) == write(label), write(value)


@pytest.mark.parametrize("name", NAMED_MASKS)
def test_a_value_is_masked_in_wide_characters_or_with_invisible_ones(name):
    chance = random.Random(name)
    for _ in range(20):
        value = VALUES[name](chance)
        wide = value.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})
        for written in (wide, "\u200b".join(value), f"{value[:5]}\xad{value[5:]}"):
            assert NAMED_MASKS[name](f"a {written} b") == f"a {LABELS[name]} b", written


@pytest.mark.parametrize("name", NAMED_MASKS)
def test_a_tools_arguments_stay_json(name):
    chance = random.Random(name)
    for _ in range(20):
        arguments = json.dumps({"note": f'one\n{VALUES[name](chance)}\n"two"'})
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments}
        masked = Mask(NAMED_MASKS[name]).item(call)["arguments"]
        assert json.loads(masked) == {"note": f'one\n{LABELS[name]}\n"two"'}


def test_every_countrys_iban_is_masked_unless_a_digit_is_wrong():
    chance = random.Random(0)
    for country in ibans.ACCOUNTS:
        right = any_iban(chance, country)
        wrong = right[:3] + str((int(right[3]) + 1) % 10) + right[4:]
        assert (mask_ibans(right), mask_ibans(wrong)) == ("[iban]", wrong)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("DE89-3704-0044-0532-0130-00", "[iban]"),
        ("DE89.3704.0044.0532.0130.00", "[iban]"),
        ("DE 89 37040044 0532013000", "[iban]"),
        ("de 89 3704 0044 0532 0130 00", "[iban]"),
        ("iban is de 89370400440532013000", "iban is [iban]"),
        ("IBANDE89370400440532013000", "IBAN[iban]"),
        ("DE89\xa03704\u202f0044  0532\t0130 00", "[iban]"),
        ("DE89 3704 0044\r\n> 0532 0130 00", "[iban]"),
        ("Gb82 West 1234 5698 7654 32 BIC NWBKGB2L", "[iban] BIC NWBKGB2L"),
        ("FR14 20041 01005 0500013M026 06", "[iban]"),
        ("NO93 8601 11 17947", "[iban]"),
        ("BE68 5390 0754 7034 NL91 ABNA 0417 1643 00 1500", "[iban] [iban] 1500"),
        ("/pay/DE89370400440532013000/now", "/pay/[iban]/now"),
        ("order no 9386011117947", None),
        ("xDE89370400440532013000", None),
        ("DE893704004405320130001", None),
        ("\u0131s14 0159 2600 7654 5510 7303 39", None),
    ],
)
def test_ibans_as_people_type_them(text, masked):
    assert mask_ibans(text) == (masked or text)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("mailto:ann@example.com?subject=Hi", "mailto:[email]?subject=Hi"),
        ("ann@example.com,bob@example.org;", "[email],[email];"),
        ("wait...ann@example.com... or", "wait...[email]... or"),
        ("ann@example.com.pdf", "[email].pdf"),
        ("ann@example.com:hunter2", "[email]:hunter2"),
        ("https://example.com/users/ann@example.com/x", "https://example.com/users/[email]/x"),
        ("smtp://ann%40example.com:pw@mail.example.com", "smtp://[email]:[email]"),
        ("ann\\_lee@example.com", "[email]"),
        ('"ann lee"@example.com', "[email]"),
        ("用户@例子.中国", "[email]"),
        ("ann@example.xn--p1ai", "[email]"),
        ("it is ann.lee @ example.com ok", "it is [email] ok"),
        ("ann.lee@\nexample.com", "[email]"),
        ("ann@example.\ncom", "[email]"),
        ("ann@example. Come soon", None),
        ("ann [at] example [dot] com", "[email]"),
        ("ann(at)example.com", "[email]"),
        ("it's ann dot lee at example dot com.", "it's [email]."),
        ("ann at gmail.com", "[email]"),
        ("meet me @ example.com", None),
        ("the form at example.com", None),
        ("it ends with @gmail.com", None),
        ("import x\n\n@app.route('/')", None),
        ("y = weights @ x.data", None),
        ("postgres://app:pw@db.example.com/chats", None),
        ("git@example.com:team/repo.git", None),
        ("root@localhost", None),
    ],
)
def test_email_addresses_as_people_type_them(text, masked):
    assert mask_emails(text) == (masked or text)


@pytest.mark.parametrize(
    "around",
    [
        "api_key={}",
        "export AZURE_OPENAI_API_KEY='{}'",
        'os.environ["SOME_TOKEN"] = "{}"',
        '{{"apiKey": "{}"}}',
        "X-Api-Key: {}\n",
        "Authorization: Bearer {}",
        "Authorization: Basic {}",
        "aws_secret_access_key = {}",
        "My API key is {}.",
        "**Client secret:** `{}`",
        "https://example.com/?access_token={}&a=1",
    ],
)
def test_a_key_of_no_known_form_is_masked_after_its_name(around):
    chance = random.Random(around)
    kinds = [(HEX, 32), (BASE62, 24), (BASE62 + "+/", 40)] * rounds(10, 3000)
    texts = [around.format(noise(chance, size, alphabet)) for alphabet, size in kinds]
    texts.append(around.format("12345678-1234-1234-1234-123456789012"))
    missed = [text for text in texts if mask_api_keys(text) != around.format("[api_key]")]
    print(f"{len(missed)} of {len(texts):,} missed")
    assert len(missed) <= len(texts) // 1000, missed[:5]


def test_a_key_that_wraps_is_masked_whole_and_the_next_line_stays():
    key = KEYS["OpenAI"](random.Random(0))
    for width in (20, 60, 76):
        wrapped = "\n".join(key[n : n + width] for n in range(0, len(key), width))
        for after in ("Thanks", "OPENAI_ORG=1", "0123456789abcdef0123456789abcdef"):
            assert mask_api_keys(f"{wrapped}\n{after}") == f"[api_key]\n{after}"


@pytest.mark.parametrize(
    "text",
    [
        "api_key=os.environ['OPENAI_API_KEY']",
        "access_token = getOAuth2AccessTokenV2(user)",
        "api_key: HTTPAuthorizationCredentials",
        "api_key: config.openAIApiKeyName",
        "NEXT_PAGE_TOKEN=Ab1Cd2Ef3Gh4Ij5Kl6Mn7",
        "sk-estimator-id-12-toggleable",
        "ask-Ab1Cd2Ef3Gh4Ij5Kl6Mn7",
    ],
)
def test_code_that_holds_no_key_stays(text):
    assert mask_api_keys(text) == text


def test_a_private_key_is_masked_also_if_it_is_cut_short():
    lines = base64.encodebytes(random.Random(0).randbytes(400)).decode()
    begin, end = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
    assert mask_api_keys(f"a {begin}\n{lines}{end} b") == "a [api_key] b"
    assert mask_api_keys(json.dumps(f"{begin}\n{lines}{end}\n")) == '"[api_key]\\n"'
    assert mask_api_keys(f"{begin}\n{lines[:200]}") == "[api_key]"


def words(chance, count, joiner=" "):
    choices = "at be no is it me so do the risk task sk key secret token api bearer order customer"
    return joiner.join(chance.choices(choices.split(), k=count))


OTHER_TEXT = {kind: make for kind, make in OTHER_NUMBERS.items() if "IBAN" not in kind} | {
    "words and numbers": lambda c: f"{words(c, 3)} {digits(c, c.randint(2, 24))} {words(c, 6)}",
    "codes and words": lambda c: f"{noise(c, 2, 'DEGKLMQTW')}{digits(c, 2)} {words(c, 9)}",
    "base64": lambda c: c.choice([base64.b64encode, base64.urlsafe_b64encode])(
        c.randbytes(300)
    ).decode(),
    "ids": lambda c: c.choice(["call_", "resp_", "toolu_01", "pk_live_", "key-"]) + noise(c, 24),
    "names in code": lambda c: c.choice(["api_key={}", "secret: {}", "sk-{}", "hf_{}"]).format(
        c.choice([str, str.upper])(words(c, 6, c.choice("_-.")))
    ),
    "packages and files": lambda c: c.choice(
        ["@{0}/{0}@{1}.{1}.0", "{0}@{1}.0.0-rc.final", "{0}@{1}x.png", "{0}@sha256:{1}", "@{0}.io"]
    ).format(words(c, 2, "-"), c.randint(1, 30)),
}


@pytest.mark.parametrize("kind", OTHER_TEXT)
def test_at_most_one_in_ten_thousand_other_texts_changes(kind):
    chance, count = random.Random(kind), rounds(500, 100_000)
    texts = [f"See {OTHER_TEXT[kind](chance)} for it." for _ in range(count)]
    for mask in (mask_ibans, mask_emails, mask_api_keys):
        changed = [text for text in texts if mask(text) != text]
        print(f"{mask.__name__}, {kind}: {len(changed)} of {count:,} changed")
        assert len(changed) <= count // 10_000, changed[:5]


def in_turn(names, text):
    return reduce(lambda text, name: NAMED_MASKS[name](text), names, text)


def test_the_masks_give_one_result_in_any_order():
    chance = random.Random(0)
    for _ in range(rounds(20, 500)):
        names, joiner = chance.choices(list(VALUES), k=5), chance.choice([" ", ", ", "\n", ";"])
        text = joiner.join(VALUES[name](chance) for name in names)
        for order in permutations(NAMED_MASKS):
            assert in_turn(order, text) == joiner.join(map(LABELS.get, names)), (order, text)


@pytest.mark.parametrize("name", ["ann.4111111111111111", "DE89370400440532013000"])
def test_an_address_that_holds_another_value_is_masked_whole_in_any_order(name):
    results = {in_turn(order, f"{name}@example.com") for order in permutations(NAMED_MASKS)}
    assert results == {"[email]"}


PIECES = [
    *(make(random.Random(0)) for make in VALUES.values()),
    *LABELS.values(),
    *[
        "4111111111111111",
        "1227",
        "DE89",
        "sk-",
        "api_key=",
        "a",
        "example.com",
        "%",
        "20",
        "%40",
        "&#64;",
        "\\",
        "\\n",
        "\\u",
    ],
    *" @.-_+=:\n\u200b\ud800",
    " at ",
    " dot ",
]


@settings(max_examples=rounds(100, 5000))
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_masking_again_changes_nothing(text):
    for mask in NAMED_MASKS.values():
        assert mask(once := mask(text)) == once


def test_the_text_is_gone_through_a_fixed_number_of_times():
    def last_letter(text):
        passes.append(text)
        return [(text.rindex("a"), text.rindex("a") + 1)]

    passes = []
    masking.replace_found("a" * 100, last_letter, "-")
    assert len(passes) <= 4


@pytest.mark.parametrize("unit", ["sk-", "sk--", "\naB1c-sk-aB1c", "api_key=", "secret aaaa."])
def test_the_work_on_keys_grows_in_step_with_the_text(unit, monkeypatch):
    read, is_random = [], api_keys._is_random
    monkeypatch.setattr(api_keys, "_is_random", lambda text: read.append(text) or is_random(text))
    mask_api_keys(unit * 2000)
    assert sum(map(len, read)) <= 4 * len(unit) * 2000
