# One image for the scheduler, the workers and the command, so that all have the same versions.
# From the root of the checkout: docker build -f deploy/docker/Dockerfile -t distridge .
# Install your simulator in an image of your own that starts FROM this one.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /src/
COPY distridge /src/distridge
# Bokeh draws Dask's dashboard.
RUN pip install --no-cache-dir "/src[plot,s3,tables,xarray]" "bokeh>=3.1" \
    && useradd --create-home --uid 1000 distridge

USER 1000
WORKDIR /study
CMD ["distridge", "--help"]
