"""Fits a small text classifier with Keras."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(0)
tokens = np.random.default_rng(0).integers(0, 1000, (2048, 32))
labels = (tokens < 500).mean(axis=1) > 0.5

inputs = keras.Input((32,), dtype="int32")
x = layers.Embedding(1000, 64)(inputs)
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(128, activation="gelu")(x)))
x = layers.Dropout(0.1)(layers.GlobalAveragePooling1D()(x))
model = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(x))
model.compile(keras.optimizers.Adam(3e-4), "binary_crossentropy", metrics=["accuracy"])
history = model.fit(tokens, labels, batch_size=32, epochs=4, validation_split=0.125, verbose=0)
print(*history.history["loss"], *history.history["val_loss"])
