"""Other tools' files as settings: Hugging Face's config.json, and SimuMax's three kinds."""

from importlib import import_module

from clustersim.formats.settings import Settings

# Any one of these keys tells a file's kind. SimuMax's models have a model_type too, so they come first.
_MARKS = {
    "simumax_system": {"accelerator", "networks", "sys_name"},
    "simumax_strategy": {"seq_len", "micro_batch_num", "tp_size"},
    "simumax_model": {"layer_num", "head_num"},
    "huggingface": {"model_type", "architectures", "num_hidden_layers"},
}
_OURS = {"base", "model", "device"}


def translated(document: Settings, source: str) -> Settings:
    """A document of our own is left as it is, and costs no reader's import."""
    for module, marks in _MARKS.items():
        if document.keys() & marks and not document.keys() & _OURS:
            from clustersim.formats.foreign.keys import Keys

            return dict(import_module(f"{__name__}.{module}").read(Keys(document, source)))
    return document
