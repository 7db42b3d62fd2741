"""Compiles the model that Example.java runs: python compile_model.py softmax.ash"""

import sys

import torch

import anyshape


def model(x):
    return (x * 2 + 1).softmax(-1)


anyshape.compile(model, (torch.zeros(1, 3),), shapes=["1 n"], bounds={"n": (1, 1000)}).save(sys.argv[1])
