"""What the two comparisons with the `tokenizers` package share: the program that gives wick's answers, and texts."""
# ruff: noqa: RUF001

import itertools
import json
import random
import subprocess
import sys
import unittest

try:
    import tokenizers
except ImportError as error:
    print(f"Skipped: {error}")
    sys.exit(77)

PROGRAM = sys.argv.pop(1)
SENTENCES = [
    "Hello, world! It's 3.14159 o'clock; we'll see what THEY'VE done, and I do not care.",
    "def f(x):\n\tif x >= 1000000:\r\n        return {'a_b': [1, 22, 333, 4444]}  # ok\n\n\n",
    "Größere Straße, naïve café, İstanbul ıI, ǅungla, ſ'ſ 'K, ﬁne Ångström e\u0301 a\u0323\u0307 a\u0307\u0323",
    "Съешь ещё этих булок. ΟΔΥΣΣΕΥΣ έφυγε; Հայերեն ქართული ᏣᎳᎩ",
    "日本語のテキスト、カタカナｶﾞ。中文（简体）𠀀𱍐！한국어 \u1112\u1161\u11ab 가\u11a7 ＡＢＣ１２３",
    "مَرْحَبًا بالعالم ٣٤٥؟ שָׁלוֹם עוֹלָם می\u200cخواهم ﷺ \u0600١",
    "नमस्ते दुनिया क्षि। বাংলা தமிழ் สวัสดีครับ น้ำ ᠮᠣᠩ\u180eᠭ ሰላም",
    "😀👩\u200d👩\u200d👧 🇩🇪🇫🇷 👍🏽 ❤\ufe0f 1\ufe0f\u20e3 🫨 ½ ² Ⅻ ① ™ … “quoted” — €5",
    "a\u00a0b\u2003c\u3000d\u200be\u2028f\u0085g\u000bh\ufeffi\u00adj\ufffdk\x00l\x04m\x7f ▁n▁▁o",
    "   leading,  double   and trailing spaces \t \n ",
    "......... ---------- 0000000 aaaaaaaaaaa !!!!!!! ##ing <0x41> </w>",
]


def mixed_texts(count, extras=(), seed=0):
    """The sentences, and then scraps of them that are joined at random, with the extras among them."""
    chance = random.Random(seed)

    def scrap():
        if chance.random() < 0.3:
            return chance.choice([" ", "  ", "\n", "'s", *chance.sample(list(extras), min(len(extras), 6))])
        sentence = chance.choice(SENTENCES)
        start = chance.randrange(len(sentence))
        return sentence[start : start + chance.choice([1, 1, 2, 5, 12])]

    mixed = ["".join(scrap() for _ in range(chance.randrange(1, 12))) for _ in range(count)]
    return ["", " ", *extras, *SENTENCES, "\n".join(SENTENCES * 3), *mixed]


def code_point_texts(codes, *frames):
    """Texts that hold each code point in each frame, such as "a{}b"."""
    characters = (chr(code) for code in codes if not 0xD800 <= code < 0xE000)
    while some := list(itertools.islice(characters, 512)):
        yield "".join(frame.replace("{}", character) for character in some for frame in frames)


class Comparison(unittest.TestCase):
    def setUp(self):
        self.process = subprocess.Popen([PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.addCleanup(self.process.communicate)

    def ask(self, **request):
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def load(self, description):
        """Gives a tokenizer.json to wick, and returns the package's tokenizer for it."""
        self.assertIsNone(self.ask(json=description))
        return tokenizers.Tokenizer.from_str(description)

    def assert_same(self, ours, theirs, show):
        """Reports only the surroundings of the first difference."""
        if ours == theirs:
            return
        self.assertIsInstance(ours, type(theirs))
        place = next(i for i, (a, b) in enumerate(itertools.zip_longest(ours, theirs)) if a != b)
        near = slice(max(place - 8, 0), place + 8)
        self.fail(f"wick gives {show(ours[near])!a} and the package {show(theirs[near])!a}")

    def check_encoding(self, reference, texts, **options):
        """Returns the ids of each text."""
        texts = list(texts)
        expected = [row.ids for row in reference.encode_batch_fast(texts, **options)]
        for text, ids in zip(texts, expected, strict=True):
            self.assert_same(
                self.ask(text=text, split_special_tokens=reference.encode_special_tokens, **options),
                ids,
                lambda some, text=text: ([reference.id_to_token(id) for id in some], text[:60]),
            )
        return expected

    def check_decoding(self, reference, rows, *, stream=True):
        for ids, skip in itertools.product(filter(None, rows), (False, True)):
            expected = reference.decode(ids, skip_special_tokens=skip)
            self.assert_same(self.ask(ids=ids, skip_special_tokens=skip), expected, str)
            if stream:
                self.assert_same("".join(self.ask(ids=ids, skip_special_tokens=skip, stream=True)), expected, str)

    def check_random_ids(self, reference, count):
        """Such ids break characters in the middle. A stream of byte tokens then keeps more than the package does."""
        chance = random.Random(1)
        known = sorted(reference.get_vocab().values())
        rows = [chance.choices(chance.choice([known, known[:300]]), k=chance.randrange(1, 9)) for _ in range(count)]
        self.check_decoding(reference, rows, stream="ByteFallback" not in repr(reference.decoder))

    def check_rows(self, reference, firsts, seconds=None, **options):
        """The package's tokenizer must have been told to pad."""
        inputs = firsts if seconds is None else list(zip(firsts, seconds, strict=True))
        rows = reference.encode_batch(inputs, add_special_tokens=options.get("add_special_tokens", True))
        expected = [[x for row in rows for x in getattr(row, name)] for name in ("ids", "type_ids", "attention_mask")]
        pairs = {} if seconds is None else {"seconds": seconds}
        self.assertEqual(self.ask(texts=firsts, **pairs, **options), expected)

    def check_everything(self, reference, count):
        added = [token.content for token in reference.get_added_tokens_decoder().values()]
        texts = mixed_texts(count, added[:10] + added[-5:])
        self.check_decoding(reference, self.check_encoding(reference, texts))
        self.check_random_ids(reference, count)
