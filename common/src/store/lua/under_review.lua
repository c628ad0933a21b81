-- Notes how many dead letters an operator holds, which the broker does not count meanwhile.
call('SET', prefix .. 'under-review', input[1], 'PX', input[2])
return cmsgpack.pack(nil)
