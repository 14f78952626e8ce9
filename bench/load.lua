-- For wrk: asks for the paths in a file, in order and over again.
local requests, next = {}, 0

function init(args)
  for path in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format(nil, path)
  end
end

function request()
  next = next % #requests + 1
  return requests[next]
end
