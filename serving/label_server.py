"""`vlgbert label`: a local page on which a person labels texts, while a classifier learns from each label."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlgbert.corpora.files import as_list
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.corpora.labels.class_names import read_classes
from vlgbert.corpora.tables import ReaderOptions
from vlgbert.corpora.task_list import TASKS
from vlgbert.corpora.tasks import SINGLE_LABEL
from vlgbert.errors import needing_extra
from vlgbert.hub import folders
from vlgbert.inference.confidence import check_thresholds
from vlgbert.inference.writers import labelled_suffix
from vlgbert.labelling.active_learning import start_learning
from vlgbert.labelling.finishing import TRAINING_FILE, finish
from vlgbert.labelling.frozen_encoder import FrozenEncoder, stored_encoder
from vlgbert.labelling.inbox import Inbox
from vlgbert.labelling.label_store import JOURNAL, LabelStore
from vlgbert.logs import log
from vlgbert.serving.listening import LOOPBACK, listen

_EMBEDDINGS_FILE = ".embeddings.safetensors"


@takes_rows("file", "classes_file")
def label(
    file: str | Path,
    output_dir: str | Path,
    *,
    classes: Sequence[str] = (),
    classes_file: str | Path | None = None,
    precision: float = 0.95,
    model_name_or_path: str | Path | None = None,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    port: int = 7860,
    device: str | None = None,
) -> dict[str, Any] | None:
    """Serve the labelling page until the user finishes or interrupts. The same call goes on from the saved labels.

    Args:
        precision: The share of the model's answers that must be right. The page can change it.
        model_name_or_path: The encoder that the page and the final classifier start from.

    Returns:
        A summary of the classifier and the labelled file, or None if the user interrupted.
    """
    with needing_extra("serve"):
        import uvicorn

        from vlgbert.serving.label_api import Labelling, build_app

    check_thresholds(TASKS[SINGLE_LABEL], None, precision)
    folder, described = Path(output_dir), read_classes(as_list(classes), classes_file)
    output_file = folder / f"labelled{labelled_suffix(file)}"
    for written in (output_file, folder / TRAINING_FILE, folder / JOURNAL):
        folders.check_not_input(written, [file, classes_file])
    options = ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    inbox, stored = (
        Inbox.read(file, as_list(text_column), as_list(label_column), options),
        stored_encoder(model_name_or_path),
    )
    listener, address = listen(LOOPBACK[0], port)
    with listener, folders.claimed(folder, False, JOURNAL, [file]):
        store, encoder = LabelStore(folder, inbox.given), FrozenEncoder(stored, device)
        for name, description in described.items():
            store.propose_class(name, description)
        learner = start_learning(inbox.texts, store, encoder, folder / _EMBEDDINGS_FILE)
        labelling = Labelling(learner, encoder, Path(inbox.table.source).name, precision)
        server = uvicorn.Server(uvicorn.Config(build_app(labelling), log_level="warning", timeout_graceful_shutdown=5))
        # Training must have the main thread, which alone receives Ctrl-C.
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        log.info(f"Label the texts at {address}. Each label is saved at once, and Ctrl-C stops.")
        settings = {"model_name_or_path": model_name_or_path, **({"use_cpu": True} if device == "cpu" else {})}
        try:
            return labelling.finish_when_asked(lambda wanted: finish(learner, inbox, output_file, wanted, **settings))
        except KeyboardInterrupt:
            log.info(f"{len(learner.labels):,} labels are kept in {folder}. Run the same command to go on.")
            return None
        finally:
            server.should_exit = True
            thread.join()
