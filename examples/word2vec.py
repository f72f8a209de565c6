"""Learn word vectors by skip-gram with negative sampling, and print some words' nearest neighbours."""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import graphc
from graphc import sym
from graphc.io import DataBatch, DataDesc

TOPICS = ["red green blue yellow", "cat dog horse sheep", "north south east west", "one two three four"]
BATCH, NEGATIVES, WINDOW = 1024, 5, 4


class SkipGrams(graphc.io.DataIter):
    """Each row is a word, and its candidates: a word that stood near it, and then some drawn at random."""

    provide_data = [DataDesc("word", (BATCH,), np.int64), DataDesc("candidates", (BATCH, 1 + NEGATIVES), np.int64)]

    def __init__(self, text: np.ndarray) -> None:
        super().__init__(BATCH)
        self.text, self.rng = text, np.random.default_rng(0)
        counts = np.bincount(text)
        self.kept = np.sqrt(1e-3 * len(text) / counts)  # common words are thinned out
        self.noise = np.repeat(np.arange(len(counts)), np.ceil(counts**0.75).astype(int))
        self.reset()

    def reset(self) -> None:
        self.batches = self.epoch()

    def next(self) -> DataBatch:
        return next(self.batches)

    def epoch(self) -> Iterator[DataBatch]:
        text = self.text[self.rng.random(len(self.text)) < self.kept[self.text]]
        for _ in range(len(text) * WINDOW // BATCH + 1):
            here = self.rng.integers(len(text), size=BATCH)
            near = here + self.rng.integers(1, WINDOW + 1, BATCH) * self.rng.choice([-1, 1], BATCH)
            candidates = self.rng.choice(self.noise, (BATCH, 1 + NEGATIVES))
            candidates[:, 0] = text[near % len(text)]
            yield DataBatch([text[here], candidates])


def skip_gram(words: int, width: int) -> sym.Symbol:
    vectors = sym.Variable("vectors", shape=(words, width), stype="row_sparse", init=graphc.init.Uniform(0.5 / width))
    contexts = sym.Variable("contexts", shape=(words, width), stype="row_sparse", init=graphc.init.Zero())
    word = sym.expand_dims(vectors[sym.Variable("word")], axis=1)
    scores = (word * contexts[sym.Variable("candidates")]).sum(axis=2)
    signs = np.array([-1] + [1] * NEGATIVES, np.float32)
    return sym.MakeLoss(sym.Activation(scores * signs, act_type="softrelu").sum(axis=1))


def generated_words(sentences: int) -> list[str]:
    """Sentences that each keep to one topic."""
    rng = np.random.default_rng(0)
    return [str(word) for topic in rng.choice(TOPICS, sentences) for word in rng.choice(topic.split(), 100)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", help="a text file in UTF-8")
    parser.add_argument("--words", nargs="+", help="the words whose neighbours to print")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    text = Path(args.text).read_text("utf-8", "replace").lower() if args.text else " ".join(generated_words(1000))
    words = re.findall(r"[^\W\d_]+", text)
    vocabulary = [word for word, count in Counter(words).most_common() if count >= 5]
    if not vocabulary:
        raise SystemExit(f"no word occurs five times in {args.text}")
    ids = {word: k for k, word in enumerate(vocabulary)}

    model = graphc.mod.Module(skip_gram(len(ids), args.width), data_names=["word", "candidates"])
    pairs = SkipGrams(np.array([ids[word] for word in words if word in ids]))
    model.fit(pairs, optimizer=graphc.optimizer.AdaGrad(learning_rate=0.1), num_epoch=args.epochs)
    print(model.executor.fallback_report())

    vectors = model.get_params()[0]["vectors"].asnumpy()
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for word in args.words or [word for word in vocabulary if len(word) > 3][len(vocabulary) // 100 :][:10]:
        nearest = [vocabulary[k] for k in np.argsort(-vectors @ vectors[ids[word]])[1:7]] if word in ids else []
        print(f"{word}: {' '.join(nearest) or '(too rare)'}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, UnicodeError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
