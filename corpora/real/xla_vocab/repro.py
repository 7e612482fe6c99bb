# /// script
# requires-python = "==3.12.1"
# dependencies = ["torch==2.9.0", "torch-xla==2.9.0", "sentencepiece==0.2.1", "setuptools"]
# ///
"""Run setup.sh first. Run this with no network, PJRT_DEVICE=CPU and TPU_SKIP_MDS_QUERY=1."""

import os
import torch
import torch_xla_rc1
import sentencepiece as spm

vocab = spm.SentencePieceProcessor(os.path.join(os.path.dirname(__file__), "tiny.model"))
