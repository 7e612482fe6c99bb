"""Runs the shards of `stressrun --cluster` on a Dask cluster. It is no public interface.

The program embeds these files, so that it needs only `distributed`, however it was installed.
"""
