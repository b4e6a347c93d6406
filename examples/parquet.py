"""Streams the numeric columns of Parquet files from S3, with several loaders interleaved.

python examples/parquet.py s3://bucket/prefix

It needs boto3 and pyarrow. Credentials and the endpoint come from AWS's usual settings.
"""

import argparse
import io
from collections import Counter
from collections.abc import Iterator

# First, as a torch from conda may need a newer libstdc++ than a pyarrow from PyPI would load.
import torch

# isort: split
import boto3
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import IterableDataset, get_worker_info

from ringloader import DataLoader, interleave


class ParquetBatches(IterableDataset[dict[str, torch.Tensor]]):
    """It yields whole batches: a Python object for each row would cost more than the network."""

    def __init__(self, bucket: str, keys: list[str], batch_size: int) -> None:
        self.bucket, self.keys, self.batch_size = bucket, keys, batch_size

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        worker = get_worker_info()
        client = boto3.Session().client("s3")  # Here, as a client must not cross a fork.
        for key in self.keys[worker.id :: worker.num_workers] if worker else self.keys:
            body = client.get_object(Bucket=self.bucket, Key=key)["Body"].read()
            file = pq.ParquetFile(io.BytesIO(body))
            names = [field.name for field in file.schema_arrow if is_numeric(field.type)]
            for rows in file.iter_batches(self.batch_size, columns=names):
                yield {n: torch.tensor(rows[n].to_numpy(zero_copy_only=False)) for n in names}


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", help="s3://bucket/prefix")
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--loaders", type=int, default=4)
    arguments = parser.parse_args()

    bucket, _, prefix = arguments.prefix.removeprefix("s3://").partition("/")
    pages = boto3.client("s3").get_paginator("list_objects_v2")
    found = pages.paginate(Bucket=bucket, Prefix=prefix).search("Contents[].Key")
    if not (keys := [key for key in found if key and key.endswith(".parquet")]):
        parser.error(f"there is no .parquet file under {arguments.prefix}")

    shares = [keys[at :: arguments.loaders] for at in range(min(arguments.loaders, len(keys)))]
    datasets = [ParquetBatches(bucket, share, arguments.batch_size) for share in shares]
    loaders = [DataLoader(dataset, batch_size=None, num_workers=1) for dataset in datasets]
    rows, sums = 0, Counter[str]()
    for batch in interleave(*loaders):
        rows += max(map(len, batch.values()), default=0)
        sums.update({name: column.double().sum().item() for name, column in batch.items()})
    print(f"{rows:,} rows; sums:", ", ".join(f"{name} {sum_:,.0f}" for name, sum_ in sums.items()))
    print(loaders[0].stats())


if __name__ == "__main__":
    main()
