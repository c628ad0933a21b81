-- Admits pages while their host is within its budget. A page that was admitted once is admitted again.
local admitted = {}
for i, entry in ipairs(input.entries) do
  local pages = run_prefix .. 'budget:' .. entry[2]
  if call('SCARD', pages) < input.budget then call('SADD', pages, entry[1]) end
  admitted[i] = call('SISMEMBER', pages, entry[1]) == 1
end
return cmsgpack.pack(admitted)
