site_name: trunkhub
site_description: Train image backbones with SupDCL and CDL, load them with timm, run them in ONNX Runtime.
use_directory_urls: false  # so that site/index.html opens without a server

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]

# The hook generates index.md and reference/.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /model_cards/

nav:
  - Home: index.md
  - From photos to a service:
      - Tutorial: tutorial.md
      - Fit: fit.md
      - Predict: predict.md
      - Galleries and search: galleries.md
      - The HTTP service: serve.md
  - Data:
      - Sources: data.md
      - Data sets by name: data-sets.md
      - Check and pack: data-tools.md
      - Augmentation: data-augmentation.md
      - The cache and your files: cache.md
  - Training:
      - Recipes and runs: training.md
      - Fine-tuning: fine-tuning.md
      - GPUs and clusters: scaling.md
      - What is tested for GPUs: gpu.md
      - Methods: methods.md
      - Losses in your own loop: losses.md
      - Studies: studies.md
      - Readings of the papers: papers.md
  - Evaluating:
      - Options and results: evaluation.md
      - Protocols: evaluation-protocols.md
      - Report: report.md
  - Deploying:
      - Installing, and a container: install.md
      - Export: export.md
      - Extractors and devices: export-runtime.md
      - Without trunkhub: export-standalone.md
      - Node and the browser: javascript.md
      - Embedding images: embed.md
  - Models:
      - Loading: models.md
      - Bundled weights: weights.md
      - Catalog: models-catalog.md
      - Publishing: publishing.md
      - Model cards: publishing-cards.md
      - Importing checkpoints: import.md
  - Measurements:
      - Evidence: evidence.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Commands: reference/commands.md
      - trunkhub: reference/trunkhub.md
      - trunkhub.data: reference/trunkhub.data.md
      - trunkhub_train: reference/trunkhub_train.md
      - trunkhub_train.losses: reference/trunkhub_train.losses.md
      - trunkhub_train.methods: reference/trunkhub_train.methods.md
      - trunkhub_eval: reference/trunkhub_eval.md
      - trunkhub_export: reference/trunkhub_export.md
      - trunkhub_serve: reference/trunkhub_serve.md
  - Contributing:
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - autorefs: {resolve_closest: true}  # trunkhub repeats some names of trunkhub.data
  - mkdocstrings:
      handlers:
        python:
          paths: [hub, export, serving, evaluation, training]
          options:
            docstring_style: google
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            filters: ["!^_", "^__(call|getitem|iter|len)__$", "!^model_config$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
