"""Trains two towers on lines of a user, an artist and a play count, and saves them: train.py PLAYS.tsv PREFIX"""

import sys

import pandas as pd

import graphc
from graphc import sym
from graphc.io import FrameIter, Keys, Numbers

plays = pd.read_csv(sys.argv[1], sep="\t", names=["user", "artist", "plays"])
plays["listeners"] = plays.groupby("artist").user.transform("size")
columns = {"user": Keys("user"), "artist": Keys("artist"), "listeners": Numbers("listeners")}

user = sym.L2Normalization(sym.KeyedTable("users", 64)[sym.var("user")], name="user_vector")
artist = sym.L2Normalization(sym.KeyedTable("artists", 64)[sym.var("artist")], name="artist_vector")
loss = sym.sampled_softmax(user, artist, sym.var("artist"), counts=sym.var("listeners"), temperature=0.15)

model = graphc.mod.Module(sym.MakeLoss(loss), data_names=list(columns))
batches = FrameIter(plays, columns, batch_size=1024, shuffle=True)
model.fit(batches, optimizer=graphc.optimizer.Adam(learning_rate=0.01), num_epoch=20)
model.save_checkpoint(sys.argv[2], 0)
