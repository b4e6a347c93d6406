#include "net/listing.h"

#include <algorithm>
#include <pugixml.hpp>

#include "net/s3.h"
#include "net/url.h"

namespace ringloader::net {
namespace {

/// torchvision sorts folders, and then the names in each.
std::pair<std::string_view, std::string_view> folder_and_name(std::string_view url) {
  return {url.substr(0, url.rfind('/')), url.substr(url.rfind('/'))};
}

}  // namespace

S3Listing::S3Listing(std::shared_ptr<Storage> storage, std::string_view root)
    : downloads_(std::make_shared<Downloads>(std::move(storage))) {
  const S3Object object(root);
  bucket_ = "s3://" + object.bucket + "/";
  prefix_ = object.key.empty() || object.key.ends_with('/') ? object.key : object.key + "/";
  ask(std::nullopt, "");
}

void S3Listing::ask(std::optional<std::size_t> folder, const std::string& token) {
  std::string query = token.empty() ? "" : "continuation-token=" + percent_encoded(token) + "&";
  query += folder ? "" : "delimiter=%2F&";
  query += "encoding-type=url&list-type=2&prefix=";
  query += percent_encoded(folder ? prefix_ + folders[*folder].name + "/" : prefix_);
  pages_.push_back({folder, token, downloads_->add({bucket_, 0, 0, query})});
}

bool S3Listing::advance(std::chrono::nanoseconds timeout) {
  if (!pages_.empty() && pages_.front().download->wait(timeout)) {
    const Page page = std::move(pages_.front());
    pages_.pop_front();
    const Response response = page.download->take();
    const auto body = response.body.bytes();
    problem = response.problem;
    if (!problem) read(page, {reinterpret_cast<const char*>(body.data()), body.size()});
    if (problem) pages_.clear();
    if (pages_.empty()) std::ranges::sort(folders, {}, &Folder::name);
  }
  return pages_.empty();
}

void S3Listing::read(const Page& page, std::string_view xml) {
  pugi::xml_document document;
  const bool is_whole = document.load_buffer(xml.data(), xml.size());
  const pugi::xml_node result = document.child("ListBucketResult");
  const std::string token = result.child_value("NextContinuationToken");
  const bool goes_on = result.child("IsTruncated").text().as_bool();
  if (!is_whole || !result || (goes_on && (token.empty() || token == page.token))) {
    problem = {Problem::Kind::other, "the answer is not a whole S3 listing; check the endpoint"};
    return;
  }
  const bool is_encoded = std::string_view(result.child_value("EncodingType")) == "url";
  const auto key_in = [&](pugi::xml_node element, const char* name) -> std::string {
    return is_encoded ? percent_decoded(element.child_value(name)) : element.child_value(name);
  };

  if (page.folder) {
    std::vector<std::string>& files = folders[*page.folder].files;
    for (const pugi::xml_node element : result.children("Contents")) {
      const std::string key = key_in(element, "Key");
      if (key.ends_with('/')) continue;  // Consoles mark folders so.
      files.push_back(bucket_ + key);
      ++files_found;
    }
    if (!goes_on) {
      std::ranges::sort(files, {}, folder_and_name);
      ++folders_done;
    }
  } else {
    for (const pugi::xml_node element : result.children("CommonPrefixes")) {
      const std::string key = key_in(element, "Prefix");
      if (key.size() <= prefix_.size() + 1) continue;
      folders.push_back({key.substr(prefix_.size(), key.size() - prefix_.size() - 1)});
      ask(folders.size() - 1, "");
    }
  }
  if (goes_on) ask(page.folder, token);
}

}  // namespace ringloader::net
