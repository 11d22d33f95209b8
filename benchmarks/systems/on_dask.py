import workloads
from distributed import Client


class Mirror:
    def nothing(self):
        pass

    def echo(self, value):
        return value


class Dask(workloads.System):
    def start(self, slots):
        # Its actors share a worker's process.
        self.client = Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)

    def spawn(self):
        return self.client.submit(Mirror, actor=True).result()

    def actor(self):
        mirror = self.spawn()
        return lambda: mirror.nothing().result(), lambda value: mirror.echo(value).result()

    def pipeline(self):
        mirror = self.spawn()
        return lambda count: [future.result() for future in [mirror.echo(number) for number in range(count)]]


if __name__ == "__main__":
    workloads.main(Dask())
