# The manual as a site: `mkdocs serve -f .ci/mkdocs.yml`.
site_name: evostream
docs_dir: ../docs
site_dir: ../build/site
use_directory_urls: false
# The default highlighter would be fetched from the network.
theme: {name: readthedocs, highlightjs: false}
validation: {anchors: warn, omitted_files: warn}
hooks: [mkdocs_home.py]
nav:
  - Start here: index.md
  - Tasks:
      - Cluster a table: tutorial-segments.md
      - Triage anomalies: tutorial-triage.md
      - Watch a fleet: tutorial-fleet.md
      - Deploy, from Prometheus to the pager: deployment.md
      - Find topics in embeddings: tutorial-topics.md
      - Use it with scikit-learn and BERTopic: scikit-learn.md
      - Run a stream from Python: run.md
      - Read a report, draw pictures: plots.md
      - Merge the models of several sites: sites.md
      - Spread the work with Dask: dask.md
  - Reference:
      - The clusterer: clusterer.md
      - The anomaly detector: anomalies.md
      - The monitor: monitor.md
      - Fleets: fleets.md
      - Commands: command-line.md
      - Saving and restarting: restarts.md
      - Input and output: files.md
      - Configs: configs.md
      - Model files: model-files.md
      - Measuring and merging Gaussians: gaussians.md
      - The GPU: gpu.md
      - Python API: api.md
      - Changes and upgrade steps: CHANGELOG.md
  - How it works:
      - The method: method.md
      - Benchmarks: benchmarks.md
      - The paper, reproduced: paper.md
      - Architecture: architecture.md
