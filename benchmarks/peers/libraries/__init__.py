"""Other people's PyTorch models, unmodified, on synthetic batches.

They come from torchfm, Torch-RecHub and RecBole (MIT) and DeepCTR-Torch (Apache-2.0), which are installed on first use.
Import those through `importing.load` only: DeepCTR-Torch would otherwise ask PyPI for its latest version.
"""
