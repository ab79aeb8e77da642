site_name: gaussjax
use_directory_urls: false
nav:
  - index.md
  - tutorial.md
  - shapes.md
  - structures.md
  - fitting.md
  - state_space.md
  - numerics.md
  - devices.md
  - interop.md
  - performance.md
  - architecture.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_signature_annotations: true
            members_order: source
            show_if_no_docstring: false
            heading_level: 3
            filters: ["!^_", "!^from_(broadcast_)?leaves$", "!^finalize$", "^__call__$", "^__getitem__$"]
