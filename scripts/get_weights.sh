#!/usr/bin/env bash
# scripts/get_weights.sh OWNER/NAME...: gets published models from the Hugging Face hub, or the mirror in HF_ENDPOINT.
# They go to ~/.cache/wick/models, where the examples find them by name. Files that are there already are kept.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

hub=${HF_ENDPOINT:-https://huggingface.co}

# fetch MODEL FILE DESTINATION
fetch() {
  if [[ -s $3 ]]; then return; fi
  say "Downloading $2 of $1"
  mkdir -p "$(dirname "$3")"
  if ! download "$hub/$1/resolve/main/$2" "$3.part"; then
    rm -f "$3.part"
    rmdir --ignore-fail-on-non-empty "$(dirname "$3")"
    die "could not get $2 of $1 from $hub; check the name, or give the example a folder with --model"
  fi
  mv "$3.part" "$3"
}

# fetch_if_published MODEL FILE DESTINATION: for a file that only some models have.
fetch_if_published() { (fetch "$@") 2>/dev/null || say "Going on without $2"; }

if [[ $# == 0 || $1 == -* ]]; then
  echo "Usage: scripts/get_weights.sh OWNER/NAME..., such as openai-community/gpt2 or timm/resnet50.a1_in1k"
  [[ ${1:-} == --help || ${1:-} == -h ]] && exit
  exit 2
fi

for model; do
  [[ $model =~ ^[[:alnum:]][[:alnum:]._-]*/[[:alnum:]][[:alnum:]._-]*$ ]] ||
    die "\"$model\" is no model's name, which is OWNER/NAME, such as openai-community/gpt2"
  folder=$cache/models/$model
  fetch "$model" config.json "$folder/config.json"
  if grep --quiet '"model_type": *"gpt2"' "$folder/config.json"; then
    for file in vocab.json merges.txt; do fetch "$model" "$file" "$folder/$file"; done
  elif grep --quiet --extended-regexp '"model_type": *"(llama|qwen2)"' "$folder/config.json"; then
    for file in tokenizer.json tokenizer_config.json; do fetch "$model" "$file" "$folder/$file"; done
    for file in generation_config.json chat_template.jinja; do fetch_if_published "$model" "$file" "$folder/$file"; done
  elif [[ $model == timm/*in1k ]]; then
    # timm's folders do not name ImageNet's classes.
    fetch microsoft/resnet-50 config.json "$folder/imagenet_classes.json"
  fi
  fetch "$model" model.safetensors "$folder/model.safetensors"
  say "$model is in $folder"
done
