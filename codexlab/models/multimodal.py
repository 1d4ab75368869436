"""Models that wrap a text model together with towers for images or sound. Only the text model is trained."""

from typing import Any


def is_multimodal(config: Any) -> bool:
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

    is_wrapper = config.get_text_config() is not config and not config.is_encoder_decoder
    return is_wrapper and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def text_modules(model: Any) -> dict[str, Any]:
    """By their names in the model. In a model for text alone, these are all of them."""
    if not is_multimodal(model.config):
        return dict(model.named_modules())
    inside = {*model.get_decoder().modules(), *model.get_output_embeddings().modules()}
    return {name: module for name, module in model.named_modules() if module in inside}


def text_parameters(model: Any) -> list[Any]:
    modules = text_modules(model).values()
    parameters = (parameter for module in modules for parameter in module.parameters(recurse=False))
    return list({id(parameter): parameter for parameter in parameters}.values())  # a tied head's counts once


def freeze_towers(model: Any) -> None:
    """No text reaches them, and DDP waits for a gradient of every parameter that is trained."""
    model.requires_grad_(False)
    for parameter in text_parameters(model):
        parameter.requires_grad_()
