"""Read Parquet."""

import json

from vlgbert.corpora.formats.hub_datasets import class_label_names
from vlgbert.corpora.formats.table_format import TableFile, TableFormat
from vlgbert.corpora.records import Table
from vlgbert.errors import VLGBertError, first_line


def read_parquet(file: TableFile) -> Table:
    """Return a Parquet file's rows, with the class names that `datasets` stored in its metadata."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(file.path, buffer_size=2**20)
    except (pa.ArrowException, OSError) as error:
        raise VLGBertError(f"{file.path} is not a readable Parquet file ({first_line(error)}).") from error
    metadata = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    class_names = class_label_names(metadata.get("info", {}).get("features", {}))
    records = (record for batch in parquet.iter_batches(batch_size=32) for record in batch.to_pylist())
    return Table(file.source, parquet.schema_arrow.names, enumerate(records, start=1), class_names)


PARQUET = TableFormat((".parquet",), read_parquet)
