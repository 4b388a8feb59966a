site_name: torch_tfrecord
use_directory_urls: false
strict: true
exclude_docs: "*.py"
hooks: [docs/build_site.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/build_site.py:Examples]
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/classification.md
      - guides/detection.md
      - guides/remote-sensing.md
      - guides/video.md
      - guides/robots.md
      - guides/language-models.md
      - guides/speech.md
      - guides/recommendation.md
      - guides/writing.md
  - Topics:
      - troubleshooting.md
      - performance.md
      - shuffling.md
      - distributed.md
      - large-datasets.md
      - views.md
      - computed-data.md
      - images.md
      - tfds.md
      - porting.md
      - migrating.md
  - Look-up:
      - api.md
      - reference.md
      - commands.md
      - formats.md
      - benchmarks.md
      - architecture.md
