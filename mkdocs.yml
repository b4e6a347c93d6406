site_name: ringloader
site_dir: build/docs
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - index.md
  - Manual:
      - installing.md
      - checking.md
      - loader.md
      - datasets.md
      - transforms.md
      - images.md
      - caching.md
      - memory.md
      - remote-files.md
      - clusters.md
      - resuming.md
      - frameworks.md
      - cpp.md
      - compatibility.md
      - performance.md
      - api.md
  - Design:
      - architecture.md
      - design/planner.md
      - design/scripts.md
      - design/pipeline.md
      - design/workers.md
      - design/deferred-images.md
      - design/ring.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
