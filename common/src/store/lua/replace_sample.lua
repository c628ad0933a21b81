-- Keeps what a look at the queues has shown, in the place of the sample.
call('UNLINK', run_prefix .. 'sample')
for _, task in ipairs(input) do call('HSET', run_prefix .. 'sample', task[1], task[2]) end
return cmsgpack.pack(nil)
