-- For wrk: asks for the paths in a file, in order and over again, from the given share of the way through it.
local paths, requests, next = {}, {}, 0

function init(args)
  for path in io.lines(args[1]) do
    paths[#paths + 1] = path
    requests[path] = requests[path] or wrk.format(nil, path)
  end
  next = math.floor(args[2] * #paths)
  io.stderr:write("ready\n")
end

function request()
  next = next % #paths + 1
  return requests[paths[next]]
end
