"""Trains a small network, fed by forked DataLoader workers: torch_train.py [EPOCHS [THREADS]]."""

import sys
import time

import job
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __len__(self):
        return 1536

    def __getitem__(self, index):
        return augment(torch.randn(3, 32, 32)), index % 10


def augment(image):
    shift = sum(i * i % 7 for i in range(4000)) % 5
    return image.roll(shift, 1).flip(2)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 16, 3, stride=2, padding=1)
        self.hidden = nn.Linear(16 * 16 * 16, 1024)
        self.output = nn.Linear(1024, 10)

    def forward(self, images):
        features = self.convolution(images).relu().flatten(1)
        return self.output(self.hidden(features).relu())


def train(network, optimizer, batches):
    for images, labels in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()


def main(epochs=3, threads=2):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    network = Network()
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
    loader = DataLoader(
        Images(),
        batch_size=128,
        num_workers=2,
        multiprocessing_context="fork",
        worker_init_fn=lambda number: job.result(worker=number),
    )
    # An attach finds the workers of the first epoch running. The others are forked later.
    first = iter(loader)
    job.gate()
    start = time.monotonic()
    train(network, optimizer, first)
    for _ in range(epochs - 1):
        train(network, optimizer, loader)
    job.result(seconds=time.monotonic() - start, workers=2 * epochs)


main(*map(int, sys.argv[1:]))
