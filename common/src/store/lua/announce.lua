-- Lists a worker that has not joined yet, so that `status` can say what it is waiting for.
register(input.report, input.lease_time)
return cmsgpack.pack(nil)
