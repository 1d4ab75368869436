"""Models that wrap a text model together with towers for images or sound. Only the text model is trained."""

from typing import Any


def is_multimodal(config: Any) -> bool:
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

    is_wrapper = config.get_text_config() is not config and not config.is_encoder_decoder
    return is_wrapper and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def text_modules(model: Any) -> dict[str, Any]:
    """Return the text model's modules by name. In a text-only model, these are all the modules."""
    if not is_multimodal(model.config):
        return dict(model.named_modules())
    inside = {*model.get_decoder().modules(), *model.get_output_embeddings().modules()}
    return {name: module for name, module in model.named_modules() if module in inside}


def text_parameters(model: Any) -> list[Any]:
    parameters = {}  # by identity, so that a tied head counts once
    for module in text_modules(model).values():
        for parameter in module.parameters(recurse=False):
            parameters[id(parameter)] = parameter
    return list(parameters.values())


def freeze_towers(model: Any) -> None:
    """Freeze all but the text model. No text reaches the towers, and DDP would wait for their gradients."""
    model.requires_grad_(False)
    for parameter in text_parameters(model):
        parameter.requires_grad_()
