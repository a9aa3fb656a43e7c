# A tag such as v0.3.0 publishes the image and the chart to this repository's packages, and makes a release that holds
# the wheel, the chart and the plain manifest.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        python: ["3.11", "3.14"]
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: ${{ matrix.python }}
    - run: make test

  publish:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ghcr.io
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - uses: docker/setup-qemu-action@v3
      with:
        platforms: arm64

    - name: Choose the names
      # A registry takes only lower case.
      run: |
        {
          echo "VERSION=${GITHUB_REF_NAME#v}"
          echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}"
          echo "CHARTS=oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
        } >> "$GITHUB_ENV"

    - name: Build the wheel, the chart and the manifest
      run: make dist IMAGE="$IMAGE:$VERSION"

    - name: Build the image, and run it on each platform
      run: |
        for platform in linux/amd64 linux/arm64; do
          buildah build --platform "$platform" --manifest "$IMAGE:$VERSION" --iidfile "$RUNNER_TEMP/image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.version=$VERSION" .
          container=$(buildah from --pull-never --platform "$platform" "$(cat "$RUNNER_TEMP/image")")
          buildah run --volume "$PWD/examples:/examples:ro" "$container" -- berth simulate -f /examples/cluster.yaml
        done

    - name: Log in to the registry
      env:
        TOKEN: ${{ github.token }}
      run: |
        buildah login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<< "$TOKEN"
        helm registry login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<< "$TOKEN"

    - name: Publish the image, and then the chart that names it
      run: |
        buildah manifest push --all "$IMAGE:$VERSION" "docker://$IMAGE:$VERSION"
        helm push "dist/berth-$VERSION.tgz" "$CHARTS"

    - name: Make the release
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "Berth $VERSION" --notes \
          "The image is \`$IMAGE:$VERSION\`, and the chart is \`$CHARTS/berth\`.
        Read the [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md) before you upgrade."
