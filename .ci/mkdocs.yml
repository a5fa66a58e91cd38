# The manual with its API reference: `mkdocs serve -f .ci/mkdocs.yml`.
site_name: evostream
docs_dir: ../docs
site_dir: ../build/site
use_directory_urls: false
# The default highlighter would be fetched from the network.
theme: {name: readthedocs, highlightjs: false}
validation: {anchors: warn}
hooks: [mkdocs_home.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
