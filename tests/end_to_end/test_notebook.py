import nbformat
import toys
from nbclient import NotebookClient


def test_the_notebook_goes_from_no_labels_to_its_two_reports(pretrained, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(toys.ROOT / "docs/few-labels.ipynb", as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nsettings.update(model_name_or_path={str(pretrained)!r})\nsize = 300"
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [own.data for cell in notebook.cells for own in cell.get("outputs", ()) if "execution_count" in own]
    explanation, evaluation = (output["text/html"] for output in outputs if "vlgbert" in output.get("text/html", ""))
    assert "yellow" in explanation and "artifact" in evaluation
