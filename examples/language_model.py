"""A language-model head with tied weights, in torch, on the text of Python's reference manual."""

import collections
import re
from pydoc_data.topics import topics

import torch

import dualloss

DIM, LENGTH = 48, 32


class LanguageModel(torch.nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        spec = dualloss.CrossEntropy(embedding_dim=DIM, n_classes=vocabulary, class_axis=-1)
        self.embedding = torch.nn.Embedding(vocabulary, DIM)
        self.recurrence = torch.nn.GRU(DIM, DIM, batch_first=True)
        self.loss = dualloss.torch.Loss(spec)
        self.embedding.weight = self.loss.weight  # both have a row for each word

    def forward(self, tokens):
        states, _ = self.recurrence(DIM**0.5 * self.embedding(tokens[:, :-1]))
        return self.loss(states, tokens[:, 1:])


def main():
    torch.manual_seed(0)
    words = re.findall(r"[a-z]+|[.,]", " ".join(topics.values()).lower())
    index = {word: i for i, (word, _) in enumerate(collections.Counter(words).most_common(1999), 1)}
    tokens = torch.tensor([index.get(word, 0) for word in words])
    passages = tokens.unfold(0, LENGTH + 1, LENGTH + 1)
    train, test = passages.tensor_split([len(passages) * 9 // 10])
    model = LanguageModel(len(index) + 1)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(200):
        optimizer.zero_grad()
        model(train[torch.randint(len(train), (16,))]).backward()
        optimizer.step()
    counts = train.flatten().bincount(minlength=len(index) + 1) + 1
    baseline = (counts.sum() / counts)[test].log().mean().exp()
    print(f"word frequencies alone: held-out perplexity {baseline:.1f}")
    with torch.no_grad():
        print(f"the model: held-out perplexity {model(test).exp():.1f}")


if __name__ == "__main__":
    main()
