"""One remote object. Runs on the cluster at XCLUSTER_ADDRESS, or else on one that ends with this script."""

import os

import xcluster


@xcluster.remote_class
class Greeter:
    def __init__(self, greeting):
        self.greeting = greeting

    def greet(self, name):
        return f"{self.greeting}, {name}, from process {os.getpid()}"


xcluster.connect()
greeter = Greeter("Hello")
print(greeter.greet("world"))

greeter.greeting = "Goodbye"
print(greeter.greet("world"))
