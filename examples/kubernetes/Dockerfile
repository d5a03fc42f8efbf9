# From the top of the repository: docker build -t trimtab:0.1.0 -f examples/kubernetes/Dockerfile .
FROM python:3.12
COPY . /source
RUN pip install --no-cache-dir /source && rm -r /source
