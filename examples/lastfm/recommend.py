"""Finds 20 new artists for each user with what train.py saved: recommend.py PLAYS.tsv PREFIX [HELD_OUT.tsv]"""

import sys

import pandas as pd

import graphc

plays = pd.read_csv(sys.argv[1], sep="\t", names=["user", "artist", "plays"])
artists, users = plays.artist.drop_duplicates(), plays.groupby("user", as_index=False).artist.agg(list)

model = graphc.mod.Module.load(sys.argv[2], 0)
index = graphc.Index(model.part("artist_vector").predict(artists), ids=artists)
top, _ = index.search(model.part("user_vector").predict(users), k=20, exclude=users.artist)
best = dict(zip(users.user, top.tolist(), strict=True))
print(f"User {users.user[0]}: {best[users.user[0]]}")

if len(sys.argv) > 3:
    held_out = pd.read_csv(sys.argv[3], sep="\t", names=plays.columns).groupby("user").artist.agg(set)
    recalls = [len(wanted.intersection(best.get(user, ()))) / len(wanted) for user, wanted in held_out.items()]
    print(f"recall@20: {sum(recalls) / len(recalls):.4f}")
