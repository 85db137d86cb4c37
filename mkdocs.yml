site_name: pbqueue
site_description: A typed Python task queue that lives in a stock PocketBase.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [scripts/site/pages.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/site/public_api.py]
            members_order: source
            inherited_members: true
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            separate_signature: true
            show_source: false
            filters: ["!^_"]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-tos:
      - functions.md
      - pushing.md
      - workers.md
      - results.md
      - workflows.md
      - limits.md
      - schedules.md
      - dependencies.md
      - topics.md
      - pulling.md
      - records.md
      - browsers.md
      - django.md
      - tracing.md
      - celery.md
      - testing.md
      - connecting.md
      - schema.md
      - production.md
      - deploying.md
      - on-call.md
      - dashboard.md
      - examples.md
  - Reference:
      - reference.md
      - api.md
      - cli.md
      - worker-command.md
      - glossary.md
      - changelog.md
  - Explanation:
      - guarantees.md
      - architecture.md
      - benchmarks.md
