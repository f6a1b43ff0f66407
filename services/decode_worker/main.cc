#include "engine/api/engine.h"
#include "services/worker/worker.h"

int main(int argc, char** argv) {
  return baton::RunWorker(baton::WorkerRole::kDecode, baton::Engine::Create, argc, argv);
}
