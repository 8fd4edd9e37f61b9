site_name: trunkhub
site_description: Pretrain image backbones or fit them to your photos, load them with timm, and serve them.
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
not_in_nav: |
  /model_cards/
  /benchmarks/
  /evidence/

nav:
  - Home: index.md
  - Start:
      - Install: install.md
      - "Tutorial: photos to a service": tutorial.md
      - "Tutorial: pretrain with SupDCL": tutorial-pretraining.md
      - Concepts: concepts.md
      - Choose a backbone: backbones.md
      - Leaderboard: model_cards/README.md
      - Limits: limits.md
      - Troubleshooting: troubleshooting.md
  - Your photos:
      - Data: data.md
      - Fit: fit.md
      - Predict and decide: predict.md
      - Galleries and search: galleries.md
      - Serve: serve.md
  - Train and evaluate:
      - Recipes: training.md
      - Data sets by name: data-sets.md
      - Methods: methods.md
      - Losses in your own loop: losses.md
      - GPUs and clusters: scaling.md
      - Studies: studies.md
      - Evaluate: evaluation.md
  - Deploy and share:
      - Export and run: export.md
      - Other languages: export-standalone.md
      - Load and import: models.md
      - Publish: publishing.md
  - Results:
      - Results: results.md
      - Readings of the papers: papers.md
  - Reference:
      - Files and formats: formats.md
      - Commands: reference/commands.md
      - trunkhub: reference/trunkhub.md
      - trunkhub.data: reference/trunkhub.data.md
      - trunkhub_train: reference/trunkhub_train.md
      - trunkhub_train.losses: reference/trunkhub_train.losses.md
      - trunkhub_train.methods: reference/trunkhub_train.methods.md
      - trunkhub_eval: reference/trunkhub_eval.md
      - trunkhub_export: reference/trunkhub_export.md
      - trunkhub_serve: reference/trunkhub_serve.md
  - Project:
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md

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

extra:
  polyfills: [iframe-worker.js]

plugins:
  - search
  - offline  # so that search works without a server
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
