// Preloaded into torch, so that tensors may claim to be on "cuda:0". Autograd asks each device type for
// its streams, and refuses a tensor on an accelerator that is not there.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <optional>

namespace {

const c10::Device card(c10::DeviceType::CUDA, 0);
const c10::Stream only_stream(c10::Stream::DEFAULT, card);

struct OneIdleCard : c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA> {
  c10::Device getDevice() const override { return card; }
  c10::Device exchangeDevice(c10::Device) const override { return card; }
  c10::Stream getStream(c10::Device) const noexcept override { return only_stream; }
  c10::Stream getDefaultStream(c10::Device) const override { return only_stream; }
  c10::Stream exchangeStream(c10::Stream) const noexcept override { return only_stream; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
};

}  // namespace

// Called once torch is loaded, as a CUDA build registers a guard of its own.
extern "C" void register_guard() { c10::impl::DeviceGuardImplRegistrar(c10::DeviceType::CUDA, new OneIdleCard); }

// These take the place of libtorch's own.
namespace at::accelerator {

bool isAccelerator(c10::DeviceType) { return false; }

std::optional<c10::DeviceType> getAccelerator(bool must_exist) {
  return must_exist ? std::optional(c10::DeviceType::CUDA) : std::nullopt;
}

}  // namespace at::accelerator
